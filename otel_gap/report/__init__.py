"""An analysis as text, JSON, CSV, HTML and charts."""
