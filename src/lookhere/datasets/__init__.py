"""Readers for data sets. `load_dataset` is the way in."""

from lookhere.datasets.discovery import DataFiles
from lookhere.datasets.loading import load_dataset
from lookhere.datasets.samples import Annotation, Dataset, Id, Question, Sample

__all__ = ["Annotation", "DataFiles", "Dataset", "Id", "Question", "Sample", "load_dataset"]
