"""Demand from count sheets: CSV files of turning movement counts."""
