"""What the `output` of `predict_files` names: a directory, one file, or standard output."""

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from salnet.data.directories import IMAGE_SUFFIXES
from salnet.errors import ConfigError, check_choice
from salnet.inference.encoding import IMAGE_EXTENSIONS
from salnet.inference.formats import OutputFormat
from salnet.inference.jobs import (
    STANDARD_STREAM,
    Job,
    assign_output_paths,
    get_path_key,
    list_input_keys,
)


@dataclass(frozen=True)
class Destination:
    kind: Literal["directory", "file", "stdout"]
    path: Path
    extension: str
    subdirectory: str = ""

    def assign_paths(self, jobs: list[Job], protected_paths: Iterable[Path]) -> list[Job]:
        """The jobs with their final output paths, none of which is an input."""
        if self.kind == "directory":
            root = self.path / self.subdirectory
            jobs = [
                job._replace(output_path=root / job.output_path.relative_to(self.path))
                for job in jobs
            ]
            return assign_output_paths(jobs, self.extension, protected_paths)
        if len(jobs) > 1:
            raise ConfigError(
                f"the output {self.path} holds one result, and there are {len(jobs)} images; "
                "pass a directory"
            )
        if self.kind == "file" and get_path_key(self.path) in list_input_keys(
            jobs, protected_paths
        ):
            raise ConfigError(f"the output {self.path} is an input, which is never replaced")
        return [job._replace(output_path=self.path) for job in jobs]


def parse_destination(
    output: str | Path, extension: str | None, output_format: OutputFormat, subdirectory: str = ""
) -> Destination:
    """A path with the suffix of an image or of JSON is a file, unless it is a directory already."""
    path, text = Path(output), os.fspath(output)
    suffix = path.suffix.lower()
    kind: Literal["directory", "file", "stdout"] = "directory"
    if output == STANDARD_STREAM:
        kind = "stdout"
    elif suffix in {*IMAGE_SUFFIXES, ".json"} and not (
        text.endswith(("/", os.sep)) or path.is_dir()
    ):
        kind, file_extension = "file", suffix[1:].replace("jpeg", "jpg")
        if extension not in (None, file_extension):
            raise ConfigError(f"the output {path} does not have the extension {extension!r}")
        extension = file_extension
    if subdirectory and kind != "directory":
        raise ConfigError(
            f"the output {path} holds one result; pass a directory for several formats"
        )
    is_json = output_format.extension == "json"
    extension = extension or output_format.extension
    check_choice("extension", extension, ["json"] if is_json else IMAGE_EXTENSIONS)
    if kind == "stdout" and (sys.stdout is None or (sys.stdout.isatty() and not is_json)):
        raise ConfigError("the output - is standard output; redirect it to a file or a pipe")
    return Destination(kind, path, extension, subdirectory)
