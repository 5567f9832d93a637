"""nuScenes detection and tracking. docs/nuscenes.md states the rules."""
