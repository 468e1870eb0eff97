"""Detect date columns, which are not used as inputs."""

import re

import pandas as pd

#: The fraction of distinct cells that must be dates. The remainder allows for stray text.
MIN_FRACTION = 0.9

YEAR, MONTH, MONTH_NAME = r"(?:1[6-9]|20)\d\d", r"(?:0[1-9]|1[0-2])", r"[^\W\d]{3,9}\.?"
ENGLISH_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
DATE_FORMATS = (
    rf"{YEAR}[-/.](?:\d\d?|{MONTH_NAME})[-/.]\d\d?",  # 2024-01-31
    # 31.1.2024 and Jan 31, 2024
    rf"(?:\d\d?[-/. ]+(?:\d\d?|{MONTH_NAME})|{MONTH_NAME} \d\d?)[-/., ]+{YEAR}",
    rf"\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d|\d\d?[- ]{ENGLISH_MONTH}[- ]\d\d",  # 1/31/24, 31-Jan-24
    rf"{YEAR}{MONTH}[0-3]\d",  # 20240131
    rf"{YEAR}[-/]{MONTH}|{MONTH}/{YEAR}|{ENGLISH_MONTH}[- ]{YEAR}|{YEAR}-?Q[1-4]",  # month, quarter
)
DATE_PATTERN = re.compile(rf"({'|'.join(DATE_FORMATS)})(?:[T ,].*)?")


def is_date_column(labels: pd.Series) -> bool:
    distinct = labels.dropna().unique()
    sample = distinct[:: max(1, len(distinct) // 1000)]
    date_count = sum(bool(DATE_PATTERN.fullmatch(text)) for text in sample)
    return date_count > 0 and date_count >= MIN_FRACTION * len(sample)
