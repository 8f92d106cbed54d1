"""The torch modules that the learners are built from.

The attribute names of submodules, parameters and buffers are checkpoint keys. Renaming one makes
stored checkpoints unreadable.
"""
