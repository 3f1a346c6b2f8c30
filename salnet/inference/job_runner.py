"""Running the jobs of `predict_files`, with decoding and encoding beside the network."""

import errno
import hashlib
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from salnet._internal.progress import create_progress_bar
from salnet._internal.threads import get_cpu_count, map_in_order
from salnet.data import DecodedImage
from salnet.data.animation import Animation, AnimationReader
from salnet.errors import InputError
from salnet.inference.fingerprints import OutputFingerprint, compute_fingerprint, read_fingerprint
from salnet.inference.formats import RenderOptions, Result
from salnet.inference.jobs import Input, Job
from salnet.inference.outputs import Output, RenderedFrame
from salnet.inference.prediction import Prediction
from salnet.inference.predictor import Predictor
from salnet.inference.result_files import check_replaceable, encode_result, write_result

_FATAL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EPIPE)  # no other file could work
_MAX_THREADS = 8


@dataclass
class Report:
    written_by_format: dict[str, dict[Path, Path]]
    """For each format, the output path of each input that succeeded."""
    skipped: int = 0
    errors: list[str] = field(default_factory=list)
    """One line for each input or result that failed."""
    warnings: list[str] = field(default_factory=list)
    """One line for each input of which a result has only the first frame."""

    @property
    def written(self) -> dict[Path, Path]:
        """The entry of `written_by_format` for the first format."""
        return next(iter(self.written_by_format.values()))


class _Task(NamedTuple):
    """One result file."""

    job: Job
    output: Output
    fingerprint: OutputFingerprint


class _Outcome(NamedTuple):
    task: _Task
    error: str | None = None
    warning: str | None = None


class JobRunner:
    def __init__(
        self,
        predictor: Predictor,
        options: RenderOptions,
        outputs: list[Output],
        overwrite: bool,
        on_error: Callable[[str], object] | None,
        progress: bool,
    ) -> None:
        self.predictor, self.options, self.overwrite = predictor, options, overwrite
        self.on_error, self.progress = on_error, progress
        self.destination = outputs[0].destination
        self.report = Report({output.format: {} for output in outputs})
        self.pending: dict[Input, list[_Task]] = defaultdict(list)
        self.thread_count = min(get_cpu_count(), _MAX_THREADS)

    def report_error(self, error: object) -> None:
        self.report.errors.append(str(error))
        if self.on_error:
            self.on_error(str(error))

    def schedule_jobs(self, output: Output, jobs: Iterable[Job], skip_existing: bool) -> None:
        """Keep the jobs that are not finished and whose output path may be written."""
        background = output.options.background
        if isinstance(background, DecodedImage):
            background = hashlib.sha256(background.composite_on_white().tobytes()).hexdigest()
        settings = self.predictor.identity, vars(output.options) | {"background": background}
        writes_files = self.destination.kind != "stdout"
        for job in jobs:
            job_settings = settings, getattr(job.stack, "near", None)
            fingerprint = compute_fingerprint(job.source, job.stack, output.format, job_settings)
            if writes_files and skip_existing and read_fingerprint(job.output_path) == fingerprint:
                self.report.skipped += 1
                continue
            try:
                if writes_files and not self.overwrite:
                    check_replaceable(job.output_path, fingerprint)
                self.pending[job.source].append(_Task(job, output, fingerprint))
            except InputError as error:
                self.report_error(f"{job.name}: {error}")

    def run_jobs(self) -> Report:
        if self.destination.kind == "directory":
            self.destination.path.mkdir(parents=True, exist_ok=True)
        image_count = len(self.pending)
        with create_progress_bar(total=image_count, unit="image", enabled=self.progress) as bar:

            def report_unreadable(error: InputError) -> None:
                self.report_error(error)
                bar.update()

            items = ((source, tasks[0].job.stack) for source, tasks in self.pending.items())
            predictions = self.predictor.stream(items, on_error=report_unreadable)
            work = map(self._process_animation, predictions)
            for outcomes in map_in_order(self._write_stills, work, self.thread_count):
                self._record_outcomes(outcomes)
                bar.update()
        return self.report

    def _record_outcomes(self, outcomes: list[_Outcome]) -> None:
        for (job, output, _), error, _ in outcomes:
            if not error:
                self.report.written_by_format[output.format][job.name] = job.output_path
        for error in dict.fromkeys(outcome.error for outcome in outcomes if outcome.error):
            self.report_error(error)
        self.report.warnings += dict.fromkeys(item.warning for item in outcomes if item.warning)

    def _process_animation(self, prediction: Prediction) -> tuple[Prediction, list[_Task]]:
        """Write the results that are animations, and pass on the other tasks.

        This runs on the calling thread, so one animation is in memory and Ctrl-C interrupts it.
        """
        tasks = self.pending[prediction.source]
        if not prediction.picture.is_animated or prediction.stack:
            return prediction, tasks
        animated = [t for t in tasks if t.output.holds_animation]
        if animated:
            self._record_outcomes(self._write_animations(prediction, animated))
        return prediction, [t for t in tasks if not t.output.holds_animation]

    def _write_animations(self, first: Prediction, tasks: list[_Task]) -> list[_Outcome]:
        def render_frames(prediction: Prediction) -> list[RenderedFrame]:
            prediction = self._select_objects(prediction)
            return [task.output.render_frame(prediction) for task in tasks]

        def assemble_animation(index: int) -> Animation:
            frames = tasks[index].output.crop_frames([frames[index] for frames in rendered])
            return Animation(frames, reader.durations, reader.play_count)

        try:
            reader = AnimationReader(first.source, first.picture)
            rendered = list(
                create_progress_bar(
                    map_in_order(
                        render_frames, self._predict_frames(first, reader), self.thread_count
                    ),
                    total=first.picture.frame_count,
                    unit="frame",
                    enabled=self.progress,
                )
            )
        except InputError as error:
            name = tasks[0].job.name
            message = f"{name}: {str(error).removeprefix(f'{name}: ')}"  # a decoder's has the name
            return [_Outcome(task, message) for task in tasks]
        return [
            self._write_result(task, partial(assemble_animation, index), first.picture)
            for index, task in enumerate(tasks)
        ]

    def _predict_frames(self, first: Prediction, reader: AnimationReader) -> Iterator[Prediction]:
        frames: Iterator[DecodedImage] = iter(reader)
        if (frame := next(frames)) is first.picture:
            yield first
        else:
            frames = chain([frame], frames)
        yield from self.predictor.stream(frames)

    def _write_stills(self, work: tuple[Prediction, list[_Task]]) -> list[_Outcome]:
        prediction, tasks = work
        prediction, outcomes = self._select_objects(prediction) if tasks else prediction, []

        def render_still(output: Output) -> Any:
            return output.crop_frames([output.render_frame(prediction)])[0]

        for task in tasks:
            outcome = self._write_result(
                task, partial(render_still, task.output), prediction.picture
            )
            if not outcome.error and (frame_count := prediction.picture.frame_count) > 1:
                warning = f"{task.job.name}: used the first of {frame_count} frames"
                if len(tasks) < len(self.pending[prediction.source]):
                    warning += f" for {task.job.output_path}"
                outcome = outcome._replace(warning=warning)
            outcomes.append(outcome)
        return outcomes

    def _select_objects(self, prediction: Prediction) -> Prediction:
        return prediction.largest(self.options.threshold) if self.options.largest else prediction

    def _write_result(
        self, task: _Task, render: Callable[[], Result | Animation], source_image: DecodedImage
    ) -> _Outcome:
        job, output, fingerprint = task
        try:
            extension = output.destination.extension
            content = encode_result(render(), extension, fingerprint, source_image)
            if self.destination.kind == "stdout":
                sys.stdout.buffer.write(content)
                sys.stdout.buffer.flush()
            else:
                write_result(job.output_path, content, fingerprint, overwrite=self.overwrite)
        except InputError as error:
            return _Outcome(task, f"{job.name}: {error}")
        except OSError as error:
            if error.errno in _FATAL_ERRNOS:
                raise
            cause = error.strerror or error
            return _Outcome(task, f"{job.name}: cannot write {job.output_path}: {cause}")
        return _Outcome(task)
