"""BDD100K box tracking, under Scalabel's rules or TrackEval's."""
