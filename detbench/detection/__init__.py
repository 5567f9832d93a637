"""The detection ledger, and the protocols that fill it: KITTI, COCO and VOC."""
