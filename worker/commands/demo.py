"""`tokenkeeper demo`"""
