"""What every front end and launcher agrees on. Nothing here needs MLIR."""
