"""Which figures and pages each study gets below figures/, and how the pages link to each other.

A figure's name is its path below figures/ without the extension, such as `deep/methods/sweeps`.
"""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from fitless.config import Config
from fitless.config.study import Study
from fitless.core.enums import DatasetCapability
from fitless.core.text import format_command

#: The default target has no name on the command line.
DEFAULT_TARGET, DEEP_TARGET = "", "deep"
DEEP_DIRECTORY = "figures/deep"


class IndexPage(NamedTuple):
    """An index.html that other pages link to."""

    title: str
    #: The Snakemake target that builds it.
    target: str


def get_figure_files(name: str) -> dict[str, str]:
    """Return the paths of a figure, by the output names that its job expects."""
    paths = {extension: f"figures/{name}.{extension}" for extension in ("png", "pdf", "svg")}
    return paths | {"caption": f"figures/{name}.txt"}


def list_figure_paths(names: Iterable[str]) -> list[str]:
    return [path for name in names for path in get_figure_files(name).values()]


def get_summary_files(directory: str) -> dict[str, str]:
    """Return the paths of a summary, by the output names that its job expects."""
    extensions = ("md", "csv", "tex", "html")
    return {extension: f"{directory}/summary.{extension}" for extension in extensions} | {
        "techniques": f"{directory}/techniques.tex",
        "answer": f"{directory}/summary.txt",
    }


class FigureLayout:
    """The outputs in the studies' directories. A `directory` argument is relative to figures/.

    `custom_figure_studies` have dedicated rules for their figures. The comparisons of
    `summarized_studies` are reported in figures/summary.* and not in their own directories.
    """

    def __init__(
        self,
        config: Config,
        custom_figure_studies: Collection[str],
        summarized_studies: Collection[str],
    ):
        self._config = config
        self._custom_figure_studies = custom_figure_studies
        self._summarized_studies = summarized_studies
        #: The name of every study, by its directory.
        self.study_names = {
            f"deep/{name}" if study.deep else name: name for name, study in config.studies.items()
        }

    def get_study(self, directory: str) -> Study:
        return self._config.studies[self.study_names[directory]]

    def get_selected_studies(self, deep: bool) -> dict[str, str]:
        """Return the names of the selected studies whose `deep` has this value, by directory."""
        selected = self._config.selected_studies
        return {
            directory: name
            for directory, name in self.study_names.items()
            if name in selected and selected[name].deep == deep
        }

    def has_summary(self, study_name: str) -> bool:
        """Whether the study's directory gets a summary and a page."""
        is_summarized = study_name in self._summarized_studies
        return self._config.studies[study_name].has_comparison and not is_summarized

    def _select_figure_types(self, study_name: str) -> list[str]:
        study = self._config.studies[study_name]
        capabilities, varied_key = study.data.capabilities, study.varied_key
        if study.widths and DatasetCapability.CLASSES in capabilities:
            return ["widths"]
        if self.has_summary(study_name):
            has_numeric_levels = varied_key and not isinstance(varied_key.reference, str)
            figure_types = ["curves" if has_numeric_levels else "comparison"]
            if DatasetCapability.VALIDATION in capabilities:
                figure_types.append("learning")
                if study.sweeps and not varied_key:
                    figure_types.append("sweeps")
            return figure_types
        # Without a validation set no strength is selected, but a decision boundary can be plotted.
        l2_sweep = study.sweeps.get("l2")
        is_plottable = DatasetCapability.PLANE in capabilities and l2_sweep and not l2_sweep.crossed
        if is_plottable and not varied_key and study_name not in self._custom_figure_studies:
            return ["circle"]
        return []

    def list_figures(self, directory: str) -> list[str]:
        """Return the names of the figures in a study's directory."""
        figure_types = self._select_figure_types(self.study_names[directory])
        return [f"{directory}/{figure_type}" for figure_type in figure_types]

    def list_outputs(self, deep: bool) -> list[str]:
        """Return the paths of all files in the directories of `get_selected_studies(deep)`."""
        paths = []
        for directory, name in self.get_selected_studies(deep).items():
            paths += list_figure_paths(self.list_figures(directory))
            if self.has_summary(name):
                paths += get_summary_files(f"figures/{directory}").values()
                paths.append(f"figures/{directory}/index.html")
        return paths

    def list_headings(self, deep_figures: Iterable[str]) -> list[list[str]]:
        """Return [name, title, description] for each study that has one of `deep_figures`."""
        names = [Path(figure).parts[1] for figure in deep_figures]
        return [
            [name, study.title or name.replace("_", " ").capitalize(), study.about or ""]
            for name, study in {name: self._config.studies[name] for name in names}.items()
        ]

    def _get_linked_pages(self, overviews: Mapping[str, IndexPage]) -> dict[str, IndexPage]:
        """Return `overviews`, and the page of each selected study that no overview lists."""
        pages, selected = dict(overviews), self._config.selected_studies
        for directory, name in self.study_names.items():
            study = self._config.studies[name]
            is_listed = study.deep and DEEP_DIRECTORY in overviews
            if name in selected and self.has_summary(name) and not is_listed:
                pages[f"figures/{directory}"] = IndexPage(study.title or name, DEFAULT_TARGET)
        return pages

    def list_links(
        self, page_directory: str, target: str, overviews: Mapping[str, IndexPage]
    ) -> list[list[str]]:
        """Return [title, relative URL, command] for each link of the page in `page_directory`.

        `overviews` are the pages that show several studies. Their keys and `page_directory` start
        with figures. A page that `target` does not build may not exist, so it has a command.
        """
        program = format_command("snakemake", installed_name="fitless")
        links = []
        for other_directory, page in self._get_linked_pages(overviews).items():
            if other_directory != page_directory:
                url = os.path.relpath(f"{other_directory}/index.html", page_directory)
                command = f"{program} --cores all {page.target}".strip()
                links.append([page.title, url, "" if page.target == target else command])
        return links

    def list_study_links(
        self, directory: str, overviews: Mapping[str, IndexPage]
    ) -> list[list[str]]:
        is_deep = self.get_study(directory).deep and not self._config.only
        target = DEEP_TARGET if is_deep else DEFAULT_TARGET
        return self.list_links(f"figures/{directory}", target, overviews)
