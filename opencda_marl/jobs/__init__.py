"""The functions behind the commands. They import torch and simulators only when needed."""
