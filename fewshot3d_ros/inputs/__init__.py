"""Sensor topics and TF, converted to captures that decode to frames."""
