"""The four losses, WCAL, their controls and the verdict. Arrays in, records out."""
