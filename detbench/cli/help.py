"""The help of a scoring command, whose options come in sections, the usual ones first."""

import click

_USUAL = "split seqmap subset protocol benchmark iou_type config classes slices"
_USUAL += " explain html json save expect help"
_SECTIONS = {
    "How the files are written": "text_format format columns size_order axes origin yaw_unit "
    "yaw_offset box_format image_size rename frame_offset gt_frame_offset yolo names gt_names "
    "images score_last by_file_name",
    "Intervals, cut-offs and gates": "interval groups resamples seed view cutoff gate",
    "More outputs": "objects events identities suspects curves plots plot_format data no_boxes "
    "name commit tag official_lines devkit_stats devkit_json",
    "Speed": "jobs scheduler diagnose",
}


class ScoringCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = (each for each in self.get_params(ctx) if isinstance(each, click.Option))
        left = {each.name: row for each in options if (row := each.get_help_record(ctx))}
        usual, *others = (
            [left.pop(name) for name in names.split() if name in left]
            for names in (_USUAL, *_SECTIONS.values())
        )
        headings = "Usual options", "What is scored", *_SECTIONS
        for heading, rows in zip(headings, (usual, [*left.values()], *others), strict=True):
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows, col_max=24)
