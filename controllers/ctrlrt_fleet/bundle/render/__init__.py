"""Turns a Bundle's files and templates, none of them trusted, into objects and values."""
