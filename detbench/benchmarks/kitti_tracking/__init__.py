"""KITTI tracking: the official rules, the same in 3D, and AB3DMOT's protocol."""
