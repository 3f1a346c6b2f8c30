"""Files and directories in, result files out."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from salnet.data.depth import NEAR_CHOICES, Near
from salnet.errors import ConfigError, check_choice
from salnet.inference.formats import FORMATS, RenderOptions
from salnet.inference.job_runner import JobRunner, Report
from salnet.inference.jobs import JobFinder, expand_inputs
from salnet.inference.outputs import plan_outputs
from salnet.inference.predictor import Predictor
from salnet.postprocess.backgrounds import Background, resolve_background

__all__ = ["Report", "predict_files"]


def predict_files(
    predictor: Predictor,
    inputs: Sequence[str | Path] | str | Path,
    output: str | Path,
    *,
    format: str | Sequence[str] = "map",
    extension: str | None = None,
    threshold: float = 0.5,
    background: Background = None,
    crop: bool = False,
    aspect_ratio: float | None = None,
    padding: float = 0.0,
    largest: bool = False,
    stacks: str | Path | None = None,
    near: Near | None = None,
    skip_existing: bool = False,
    overwrite: bool = False,
    on_error: Callable[[str], object] | None = None,
    progress: bool = True,
) -> Report:
    """Do what `salnet predict` does. A bad file is reported, and the others are still processed.

    Args:
        inputs: image files, directories, datasets, wildcard patterns, or "-" for standard input.
        output: a directory; or, for one image, a file or "-" for standard output.
        format: a format's name, or several. Those share one pass of the network, and each is
            written to `output/<format>/`. An option applies to the formats that accept it.
        aspect_ratio, padding: as in `Prediction.crop`. Either implies `crop`.
        largest: keep only the largest object.
        stacks: a focal stack or a directory of them. By default, those of the input's dataset.
        near: render the stacks from depth maps, in which near points are "bright" or "dark".
            `stacks` then names the depth maps.
        skip_existing: keep a result whose image and settings have not changed.
        overwrite: replace any file but an input. Otherwise only an unedited result of the same
            image, in the same format, is replaced.
    """
    options = RenderOptions(
        threshold, resolve_background(background), crop, aspect_ratio, padding, largest
    )
    outputs = plan_outputs(output, format, extension, options)
    needs_stacks = predictor.model.takes_focal_stack
    shows_stacks = any(FORMATS[item.format].needs_focal_stack for item in outputs)
    if not needs_stacks and (stacks or near or shows_stacks):
        raise ConfigError(f"{predictor.config.name} takes no focal stack; sri-net does")
    if near is not None:
        check_choice("near", near, NEAR_CHOICES)

    runner = JobRunner(predictor, options, outputs, overwrite, on_error, progress)
    stacks = Path(stacks) if stacks else None
    finder = JobFinder(Path(output), needs_stacks, stacks, near, runner.report_error)
    sources = expand_inputs([inputs] if isinstance(inputs, str | os.PathLike) else inputs)
    jobs = [job for source in sources for job in finder.find_jobs(source)]
    protected_paths = [Path(background)] if isinstance(background, str | Path) else []
    for item in outputs:
        runner.schedule_jobs(
            item, item.destination.assign_paths(jobs, protected_paths), skip_existing
        )
    return runner.run_jobs()
