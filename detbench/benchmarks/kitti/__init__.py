"""KITTI object detection: its options, config, matching, rules and submission check."""
