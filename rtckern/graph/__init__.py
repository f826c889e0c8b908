"""Expression graphs: how they are made, differentiated, printed and given types."""
