"""KITTI tracking."""
