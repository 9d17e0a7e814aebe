"""Tables of text, such as CSV, as instruments and spreadsheets save them.

`survey` works out the table from the start of the file. `loading` then has all its rows parsed, a
block at a time, into a `store`.
"""
