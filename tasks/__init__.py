"""Luigi's side: what depends on what, and where each output is stored.

`luigi --module tasks RunAll` runs everything. The names below are the stages that can be run alone.
"""

# config_file has to be the first to import Luigi, and journal listens to Luigi's events.
from tasks import config_file, journal  # noqa: F401
from tasks.ablation import Ablate
from tasks.captions import CaptionFiles
from tasks.console import set_up_luigi
from tasks.corpus import BuildVocabulary, DetectShots, ExtractSVO, ReadCorpus
from tasks.extraction import DecodeVideos, DetectRegions, ExtractFeatures
from tasks.index import IndexVideos
from tasks.report import Report
from tasks.results import Predict, Score
from tasks.run_all import RunAll
from tasks.training import BuildMemory, Train
from tasks.weights import FetchWeights
from tasks.words import ReadScreenText, TranscribeSpeech

__all__ = [
    "Ablate",
    "BuildMemory",
    "BuildVocabulary",
    "CaptionFiles",
    "DecodeVideos",
    "DetectRegions",
    "DetectShots",
    "ExtractFeatures",
    "ExtractSVO",
    "FetchWeights",
    "IndexVideos",
    "Predict",
    "ReadCorpus",
    "ReadScreenText",
    "Report",
    "RunAll",
    "Score",
    "Train",
    "TranscribeSpeech",
]

set_up_luigi(__all__)
