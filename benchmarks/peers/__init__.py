"""Times other products on the data that the throughput suite sends to autopop."""
