"""Tables and HTML pages for the tools and the commands, and the compiler's progress line.

Names come from models and from users' files. They stay plain text in every output: a terminal
finds no control sequence in them, a spreadsheet no formula, and Markdown and HTML no markup.
"""
