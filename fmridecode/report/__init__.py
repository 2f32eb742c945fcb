"""The page, and the charts and paragraphs that know no analysis."""
