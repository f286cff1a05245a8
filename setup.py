"""Everything but this is in setup.cfg."""

from setuptools import Distribution, setup


class WithDataFiles(Distribution):
    has_data = Distribution.has_data_files  # what an editable install asks before it adds reelcap.pth


setup(distclass=WithDataFiles)
