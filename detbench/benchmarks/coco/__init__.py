"""COCO boxes, masks and keypoints."""
