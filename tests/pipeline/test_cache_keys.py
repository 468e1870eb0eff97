"""What a job's cache key covers, and that a job stores no output that its key does not match."""

import json
import os
import py_compile
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path

import pytest

import fitless
from fitless.core import import_scanner, syntax
from fitless.core.import_scanner import find_dependencies
from fitless.core.paths import PACKAGE
from fitless.pipeline.cache_keys import JobSpecBuilder
from fitless.pipeline.fingerprint import Fingerprint, get_current_path
from fitless.storage import netcdf
from fitless.storage.files import compute_file_digest, write_once
from fitless.training import stored
from support import ROOT, TINY_CONFIG, plan_jobs


def list_imported_modules(statement):
    """Run `statement` in a new process, and return the file of each imported module by name."""
    listing = "{n: getattr(m, '__dict__', {}).get('__file__') for n, m in [*sys.modules.items()]}"
    script = f"import json, sys; {statement}; print(json.dumps({listing}))"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT / "workflow")
    return json.loads(output.splitlines()[-1])


def test_snakefile_imports_no_heavy_library(tmp_path):
    arguments = ["-s", "../Snakefile", "-d", str(tmp_path), "--list-rules"]
    modules = list_imported_modules(
        f"from snakemake import cli; cli.args_to_api(*cli.parse_args({arguments})[::-1])"
    )
    assert "fitless.pipeline.plan" in modules
    assert not set(modules) & {"torch", "seaborn", "matplotlib", "xarray", "scipy"}


@pytest.mark.parametrize(
    "module",
    [
        "training.job",
        "analysis.comparison",
        "tabular.comparison",
        "article.page",
        "article.figures.fig_9_2",
    ],
)
def test_key_covers_all_code_that_a_job_imports(module):
    files, libraries = find_dependencies([f"fitless.{module}"])
    modules = list_imported_modules(
        f"from fitless.{module} import run"
    )  # a job module, not an empty package
    assert {modules[name] for name in modules if name.startswith("fitless")} <= set(map(str, files))
    assert all(map(import_scanner.get_library_version, libraries))
    assert ("torch" in modules) == (module == "training.job")
    assert ("seaborn" in modules) == (module == "article.figures.fig_9_2")


def test_load_network_is_exported_without_a_cost_to_other_code():
    assert "torch" not in list_imported_modules("import fitless")
    assert find_dependencies(["fitless"]) == ({PACKAGE / "__init__.py"}, set())
    assert fitless.load_network is stored.load_network
    assert not hasattr(fitless, "load_networks")


def test_every_style_and_template_file_is_in_some_key(tmp_path):
    jobs = plan_jobs(tmp_path, TINY_CONFIG, targets=["all", "deep"])
    covered = {PACKAGE / name for job in jobs for name in job["package_files"]}
    on_disk = [
        path for directory in ("reporting", "article") for path in (PACKAGE / directory).rglob("*")
    ]
    assert {
        path for path in on_disk if path.is_file() and path.suffix not in (".py", ".pyc")
    } <= covered


def test_numerical_jobs_do_not_depend_on_reporting_code():
    stages = ["training.job", "tabular.source", "tabular.baselines", "tabular.model_export"]
    stages += ["analysis.comparison", "tabular.comparison"]
    files, _ = find_dependencies(f"fitless.{name}" for name in stages)
    assert not [path for path in files if "reporting" in path.parts or path.name == "text.py"]


@pytest.mark.parametrize(
    "text",
    [
        "from . import helper",
        "from .helper import value",
        "from ..part import (  # wrapped\n    helper,\n)",
        "from part import \\\n    helper",
        "def later():\n    import part.helper as helper",
        "if True: import part.helper",
        "lazy import part.helper",
        "lazy from . import helper",
        "lazy\tfrom  part  import(\n    helper,\n)",
        "if True: lazy from .helper import value",
        "__lazy_modules__ = ['part.helper']\nimport part.helper",
        '"""Notes.\n\nimport costs are low.\n"""\nfrom part.helper import *',
        "runpy.run_path(here / 'helper.py')",
        "exec('''\nimport part.helper\n''')",
        "import part.helper  # or: import part.unused, as in 'unused.py'",
        'import part.helper\ndef f():\n    """\n    import torch\n    """\n    "unused.py"',
    ],
)
def test_scanner_follows_every_form_of_import(text, tmp_path):
    (tmp_path / "part").mkdir()
    (tmp_path / "mine.py").write_text("import part.job")
    (tmp_path / "part/job.py").write_text(text)
    (tmp_path / "part/helper.py").write_text("import yaml")
    (tmp_path / "part/unused.py").write_text("import torch")
    files, libraries = find_dependencies([], [tmp_path / "mine.py"])
    assert ({path.stem for path in files}, libraries) == ({"mine", "job", "helper"}, {"yaml"})


def test_launcher_is_in_every_key(tmp_path):
    jobs = plan_jobs(tmp_path, TINY_CONFIG)
    assert jobs
    assert all(
        {"launch.py", "pipeline/staleness.py"} <= job["package_files"].keys() for job in jobs
    )


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working directory, inside a hidden directory of $HOME."""
    directory = tmp_path / ".work" / "project"
    directory.mkdir(parents=True)
    monkeypatch.chdir(directory)
    monkeypatch.setenv("HOME", str(tmp_path))
    return directory


def write_user_file(body, module_code=""):
    Path("mine.py").write_text(
        f"import os, pathlib\ndef draw(rng, size):\n    {body}\n"
        f"    return [*rng.random((2, size))]\n{module_code}"
    )


def build_spec(files=(), remote=False):
    """Build a job that is audited like a training job, but calls mine.py:draw without torch."""
    sizes = {"train_size": 5, "validation_size": 5, "test_size": 5}
    settings = {
        "data": {"source": "function", "function": "mine.py:draw", **sizes},
        "replicate_count": 1,
    }
    builder = JobSpecBuilder(remote=remote)
    return builder.build_spec(
        "datasets.function_summary", settings, files=files, code=["mine.py:draw"]
    )


def add_fingerprint(spec, files=(), **fields):
    """Act as if the code had read `files` during planning."""
    fingerprint = Fingerprint(
        files={name: compute_file_digest(Path(name)) for name in files}, **fields
    )
    write_once(get_current_path("planned"), fingerprint.model_dump_json())
    return replace(spec, fingerprints=["planned"])


def launch_job(spec):
    output_path = Path("out.json")
    output_path.unlink(missing_ok=True)
    job = json.dumps(asdict(spec) | {"input": {}, "output": {"": str(output_path)}})
    command = [sys.executable, "-P", PACKAGE / "launch.py"]
    process = subprocess.run(command, input=job, capture_output=True, text=True)
    assert output_path.exists() == (process.returncode == 0)
    assert not list(Path().rglob("*.partial"))
    return process.stderr


def test_job_rejects_files_edited_after_planning(project):
    Path("start.pt").write_text("1")
    write_user_file("open('start.pt')")
    spec = add_fingerprint(build_spec(), ["start.pt"])
    assert launch_job(spec) == ""
    Path("start.pt").write_text("2")
    assert "start.pt was edited during the build" in launch_job(spec)
    spec.package_files["storage/netcdf.py"] = "another digest"
    assert "netcdf.py was edited during the build" in launch_job(spec)


@pytest.mark.parametrize("name", ["mine.py", "start.pt"])
def test_job_rejects_a_file_edited_and_restored_while_it_runs(project, name):
    Path("start.pt").write_text("1")
    write_user_file(f"os.system('cp -p {name} kept; echo >> {name}; cp -p kept {name}')")
    assert f"{name} was edited during the build" in launch_job(
        add_fingerprint(build_spec(), ["start.pt"])
    )


@pytest.fixture
def library_directory(tmp_path, monkeypatch):
    """On PYTHONPATH: the distribution `gadgets`, and an editable install of `drafts`."""
    directory = tmp_path / "libraries"
    for name, recorded_file in {"gadgets": "gadgets/__init__.py", "drafts": "drafts.pth"}.items():
        (directory / name).mkdir(parents=True)
        (directory / name / "__init__.py").write_text("def fail(): raise ValueError('source')")
        (info := directory / f"{name}-1.2.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.2\n")
        (info / "RECORD").write_text(f"{recorded_file},,\n{info.name}/RECORD,,\n")
    monkeypatch.syspath_prepend(directory)
    monkeypatch.setenv("PYTHONPATH", str(directory))
    return directory


def test_metadata_decides_which_modules_are_libraries(project, library_directory):
    write_user_file("gadgets.fail()", "import drafts, gadgets")
    spec = build_spec()
    assert spec.libraries["gadgets"] == "1.2"
    assert spec.user_files.keys() == {"mine.py", f"{library_directory}/drafts/__init__.py"}
    assert launch_job(spec) == "fitless: mine.py, line 3: ValueError: source\n"
    write_user_file("drafts.fail()", "import drafts")
    assert "drafts/__init__.py, line 1: ValueError: source" in launch_job(build_spec())


def test_library_may_use_its_bytecode_and_data_files(project, library_directory):
    (library_directory / "gadgets/message.txt").write_text("bytecode")
    source = library_directory / "gadgets/__init__.py"
    source.write_text("def fail(): raise ValueError(open(__path__[0] + '/message.txt').read())")
    py_compile.compile(source, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    source.write_text("")
    write_user_file("gadgets.fail()", "import gadgets")
    assert launch_job(build_spec()) == "fitless: mine.py, line 3: ValueError: bytecode\n"


def test_directory_named_site_packages_may_contain_user_code(tmp_path):
    assert import_scanner.is_user_file(str(tmp_path / "site-packages/mine.py"))


def test_job_ignores_stale_bytecode(project):
    write_user_file("raise ValueError('old')")
    py_compile.compile("mine.py", invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    write_user_file("raise ValueError('new')")
    assert launch_job(build_spec()) == "fitless: mine.py, line 3: ValueError: new\n"


def test_listed_file_is_in_the_key(project):
    Path("a1.txt").write_text("1")
    write_user_file("open(f'a{1}.txt')")
    spec = build_spec(["a1.txt"])
    assert launch_job(spec) == ""
    Path("a1.txt").write_text("2")
    assert build_spec(["a1.txt"]) != spec


@pytest.mark.parametrize(
    "read_statement",
    [
        "open(NAME)",
        "import numpy; numpy.memmap(NAME)",
        "import gzip; gzip.open(filename=NAME)",
        "import sqlite3; sqlite3.connect(NAME)",
    ],
)
def test_undeclared_file_is_rejected_when_opened(project, read_statement):
    Path(".weights").mkdir()
    Path(".weights/start.bin").write_text("1")
    write_user_file(
        f"{read_statement}; os.mkdir('trained')", "NAME = os.path.join('.weights', 'start.bin')"
    )
    assert "Your code reads .weights/start.bin, which is an undeclared input" in launch_job(
        build_spec()
    )
    assert not Path("trained").exists()


@pytest.mark.parametrize("handler", ["pass", "raise OSError('no connection')"])
def test_violation_is_reported_even_if_it_is_caught(project, handler):
    (project.parents[1] / ".cache").mkdir()
    (project.parents[1] / ".cache/a1.pt").write_text("1")
    module_code = f"try: open(os.path.expanduser('~/.cache/a1.pt'))\nexcept Exception: {handler}"
    write_user_file("pass", module_code)
    assert ".cache/a1.pt, which is an undeclared input" in launch_job(build_spec())


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("netCDF4.Dataset(f'a{1}.nc').close()", "reads a1.nc, which is an undeclared input"),
        ("gadgets.load()", "reads a1.nc, which is an undeclared input"),
        ("os.path.exists('absent.pt')", "looks for absent.pt, and creating"),
        ("pathlib.Path('absent.pt').is_file()", "looks for absent.pt, and creating"),
    ],
)
def test_access_that_planning_has_not_seen_is_rejected(
    project, library_directory, statement, message
):
    netcdf.write_file(Path("a1.nc"), {}, {})
    (library_directory / "gadgets/__init__.py").write_text("def load(): open('a1.nc')")
    write_user_file(statement, "import gadgets, netCDF4")
    assert message in launch_job(add_fingerprint(build_spec(), other_files=["other.pt"]))


def test_user_code_may_write_logs_and_read_what_it_has_written(project):
    Path("old.log").write_text("from an earlier day")
    netcdf.write_file(Path("log.nc"), {}, {})
    statements = [
        "logging.warning(size)",
        "os.path.exists('new.log') or open('new.log', 'w').close()",
        "os.system('echo >> last.pt'); open('last.pt')",
        "netCDF4.Dataset('log.nc', 'w').close()",
    ]
    module_code = "import logging, netCDF4\nlogging.basicConfig(filename='old.log')"
    write_user_file("; ".join(statements), module_code)
    assert launch_job(add_fingerprint(build_spec())) == ""
    assert "WARNING" in Path("old.log").read_text()


@pytest.mark.parametrize(
    "command",
    [
        "echo 2 > listed/a/1.txt",
        "echo 2 > linked.txt",
        "touch listed/a/2.txt",
        "mv listed/a listed/b",
        "rm listed/link.txt",
    ],
)
def test_every_change_below_a_listed_directory_changes_the_key_and_fails_a_job(project, command):
    setup = "mkdir -p real/a; echo 1 | tee real/a/1.txt linked.txt; ln -s real listed"
    subprocess.run(f"{setup}; ln -s ../linked.txt listed/link.txt", shell=True, check=True)
    write_user_file("[open(name) for name in ('./real/a/1.txt', 'listed/a/1.txt', 'linked.txt')]")
    spec = build_spec(["listed"])
    os.utime("listed/a/1.txt")
    assert build_spec(["listed"]) == spec and launch_job(spec) == ""
    subprocess.run(command, shell=True, check=True)
    assert build_spec(["listed"]) != spec
    assert "listed was edited during the build" in launch_job(spec)


def test_creating_a_file_in_a_listed_directory_is_rejected(project):
    Path("listed").mkdir()
    write_user_file("open('listed/new.log', 'w')")
    assert "Your code writes listed/new.log" in launch_job(build_spec(["listed"]))


def test_writing_a_listed_file_is_rejected(project):
    Path("points.txt").write_text("1")
    write_user_file("open('points.txt', 'w')")
    assert "Your code writes points.txt" in launch_job(build_spec(["points.txt"]))
    assert Path("points.txt").read_text() == "1"


def test_named_environment_variable_is_in_the_key_with_its_submit_time_value(project, monkeypatch):
    write_user_file("pass", "WIDTH = int(os.environ.get('NET_WIDTH', 8))")
    unset = build_spec()
    monkeypatch.setenv("UNRELATED", "1")
    assert build_spec() == unset
    monkeypatch.setenv("NET_WIDTH", "16")
    wide = build_spec()
    assert wide != unset
    monkeypatch.setenv("NET_WIDTH", "32")
    assert build_spec(remote=True) == wide != build_spec()


def edit_file(name, old, new):
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


def test_comments_and_docstrings_do_not_change_the_key(project, monkeypatch):
    monkeypatch.setenv("NET_WIDTH", "16")
    for name in ("start.pt", "unused.py"):
        Path(name).write_text("1")
    Path("helper.py").write_text("import argparse\nargparse.ArgumentParser(description=__doc__)")
    write_user_file("os.getenv('ABSENT'); open('out.log', 'w').write('1')", "import helper")
    spec = build_spec()
    assert launch_job(spec) == ""
    edit_file("mine.py", "import os", '"""start.pt"""\n# import torch, "unused.py"\n\nimport  os')
    edit_file("mine.py", "size):", 'size):  # comment\n    """NET_WIDTH"""')
    edit_file("helper.py", "import argparse", '"""Usage."""\nimport argparse')
    assert build_spec() == spec
    assert launch_job(spec) == ""
    edit_file("mine.py", "(2, size)", "(2, size + 0)")
    assert build_spec() != spec
    assert "mine.py was edited during the build" in launch_job(spec)


@pytest.mark.parametrize(
    "expression",
    [
        "helper.__doc__",
        "getattr(helper, '__doc__')",
        "__import__('inspect').getdoc(helper)",
        "helper.get_text()",
    ],
)
def test_docstrings_are_in_the_key_if_user_code_reads_one(project, expression):
    getter = "def get_text(): return __doc__" * ("get_text" in expression)
    Path("helper.py").write_text(f'"""first"""  # old\n{getter}')
    write_user_file(f"assert {expression} == 'first'", "import helper")
    spec = build_spec()
    edit_file("helper.py", "# old", "# new")
    assert (build_spec(), launch_job(spec)) == (spec, "")
    edit_file("helper.py", "first", "second")
    assert build_spec() != spec
    assert "helper.py was edited during the build" in launch_job(spec)


@pytest.mark.parametrize(
    ("statement", "files", "edited_file"),
    [
        ("open(f'{\"helper\"}.py').read()", ["helper.py"], "helper.py"),
        ("import inspect; inspect.getsource(helper)", [], "helper.py"),
        ("open(__file__).read()", [], "mine.py"),
        ("pathlib.Path(__file__).read_text()", [], "mine.py"),
    ],
)
def test_comments_are_in_the_key_of_a_file_read_as_text(project, statement, files, edited_file):
    Path("helper.py").write_text("# old")
    write_user_file(statement, "import helper  # old")
    spec = build_spec(files)
    assert launch_job(spec) == ""
    edit_file(edited_file, "# old", "# new")
    assert build_spec(files) != spec
    assert f"{edited_file} was edited during the build" in launch_job(spec)


@pytest.mark.parametrize("expression", ["open(NAME)", "pathlib.Path(NAME).read_text()"])
def test_reading_an_unlisted_source_file_as_text_is_rejected(project, expression):
    Path("helper.py").write_text("# data")
    write_user_file(expression, "import helper\nNAME = helper.__file__")
    assert "Your code reads helper.py, which is an undeclared input" in launch_job(build_spec())
    assert launch_job(build_spec(["helper.py"])) == ""


def test_tracebacks_may_read_source_files(project):
    write_user_file("import traceback; assert 'format_stack' in traceback.format_stack()[-1]")
    assert launch_job(build_spec()) == ""


@pytest.mark.parametrize("name", ["mine.py", "helper.py"])
def test_syntax_error_is_reported_with_its_current_line(project, name):
    Path("helper.py").write_text("import os")
    write_user_file("pass", "import helper")
    edit_file(name, "import os", "# comment\nimport os os")
    assert launch_job(build_spec()).startswith(f"fitless: {name}, line 2: SyntaxError")
    edit_file(name, "# comment", "# comment\n")
    assert launch_job(build_spec()).startswith(f"fitless: {name}, line 3: SyntaxError")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (b"x = 'a'", b"x = 'b'"),
        (b"x = 1", b"x = 1.0"),
        (b"f'{f()}'", b"f'{g()}'"),
        (b"import a", b"lazy import a"),
        (b"if a:\n  b\n  c", b"if a:\n  b\nc"),
        (b"x = lambda: 'a'", b"x = lambda: 'b'"),
        (b"# coding: utf-8\nx = '\xc3\xa9'", b"# coding: latin-1\nx = '\xc3\xa9'"),
        (b"x = 1" + b" + 1" * 2000, b"x = 2" + b" + 1" * 2000),
        (b"x = '\\d'", b"x = '\\e'"),
        (b"\0a", b"\0b"),
    ],
    ids=range(10),
)
@pytest.mark.filterwarnings("error")
def test_code_digest_distinguishes_different_programs(project, first, second):
    Path("first.py").write_bytes(first)
    Path("second.py").write_bytes(second)
    assert len({syntax.summarize_file(path).code_digest for path in project.glob("*.py")}) == 2


def test_moving_a_docstring_changes_only_the_documented_code_digest(project):
    Path("first.py").write_text("def f(): 'text'; pass\ndef g(): pass")
    Path("second.py").write_text("def f(): pass\ndef g(): 'text'; pass")
    first, second = map(syntax.summarize_file, project.glob("*.py"))
    assert first.code_digest == second.code_digest
    assert first.documented_code_digest != second.documented_code_digest


def test_package_uses_no_docstring_or_source_text_as_data():
    """Its files are always hashed without them."""
    summaries = {path: syntax.summarize_file(path) for path in PACKAGE.rglob("*.py")}
    readers = [
        path
        for path, summary in summaries.items()
        if summary.reads_docstrings or summary.reads_source
    ]
    # These two only list the names of readers.
    assert set(readers) == {PACKAGE / "core/syntax.py", PACKAGE / "pipeline/file_access.py"}


def test_disk_cache_avoids_parsing_and_repairs_truncated_entries(project, monkeypatch):
    def build_spec_with_empty_memory_cache():
        monkeypatch.setattr(syntax, "_summaries", {})
        return build_spec()

    write_user_file("pass")
    spec = build_spec_with_empty_memory_cache()
    entries = list(syntax.CACHE_DIRECTORY.iterdir())
    assert entries
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:-1])
    assert build_spec_with_empty_memory_cache() == spec
    monkeypatch.delattr(syntax, "_summarize_source")
    assert build_spec_with_empty_memory_cache() == spec
