"""The Waymo Open Dataset: 3D detection, its camera-only form, and tracking."""
