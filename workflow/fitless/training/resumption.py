"""The finished replicates of an unfinished job, saved so that a killed job can resume."""

import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from fitless.core.errors import UserError
from fitless.core.input_checks import verify_inputs
from fitless.storage import netcdf
from fitless.storage.files import flush_file, write_atomically
from fitless.storage.netcdf import Variable


class ReplicateStore:
    """A directory beside the run `out`. The run's name has the digest of its code and inputs."""

    def __init__(self, out: Path):
        run_name = re.sub(r"^\.(.+)\.\w+\.partial$", r"\1", out.name)  # see `write_atomically`
        self.directory = out.with_name(f".{run_name}.replicates")

    def read_result(self, key: str) -> tuple[dict[str, Variable], dict[str, Any]] | None:
        if (path := self.directory / f"{key}.nc").is_file():
            with suppress(UserError):  # a damaged file is replaced
                return netcdf.read_file(path)
        return None

    def write_result(
        self, key: str, variables: Mapping[str, Variable], attrs: Mapping[str, Any]
    ) -> None:
        verify_inputs()  # since each replicate imports the user's code and reads its files anew
        self.directory.mkdir(exist_ok=True)
        with write_atomically([self.directory / f"{key}.nc"]) as (path,):
            netcdf.write_file(path, variables, attrs)
            flush_file(path)

    def remove_directory(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)
