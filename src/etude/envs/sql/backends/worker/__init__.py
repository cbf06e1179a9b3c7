"""Runs queries on a database's file in a process of its own, so that one which ignores its timeout can be killed.

The process imports this folder as a package by itself, without Etude, so that it starts at once. That is why the
imports in it are relative, and otherwise of the standard library and the engine alone.
"""
