"""One trace as rows: `tree` orders its spans and gaps, `folding` shortens them, and `text` draws them."""
