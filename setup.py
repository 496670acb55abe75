from configparser import ConfigParser

from setuptools import setup

settings = ConfigParser(interpolation=None)
settings.read("settings.ini", encoding="utf-8")
setup(install_requires=settings["requirements"]["install"], extras_require=dict(settings["extras"]))
