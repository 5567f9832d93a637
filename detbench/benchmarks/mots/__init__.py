"""MOTSChallenge and KITTI MOTS: tracks of masks."""
