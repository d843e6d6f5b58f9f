"""Spreads each batch over the grid, so that it cannot swallow a whole band of heavy tiles.

The tiles are laid out as a series of tables, row by row, and the counter goes through each table
column by column. So a batch's tiles lie far apart, while all workers together still sweep the grid.
"""

from ...ir.builder import Expr

COLUMNS = 1021
"""A prime near the number of workers, so that no short period of heavy tiles fills a column."""
_LEAST_TABLES = 8


def table_rows(tiles: Expr, max_batch: int) -> Expr:
    """The rows of a table, and so the longest batch. With one row, the grid's order is kept."""
    return (tiles // (COLUMNS * _LEAST_TABLES)).min(max_batch).max(1)


def spread(index: Expr, tiles: Expr, rows: Expr) -> list[Expr]:
    """Returns the tile at the counter's `index`, and the tiles left in its column."""
    builder = index.builder
    unmoved = [index, builder.const(1)]

    def in_table() -> list[Expr]:
        place = index % (rows * COLUMNS)
        first = index - place
        # The last table is shorter, and the tiles that fill no row of it stay where they are.
        own_rows = rows.min((tiles - first) // COLUMNS)

        def in_column() -> list[Expr]:
            row = place % own_rows
            return [first + row * COLUMNS + place // own_rows, own_rows - row]

        return builder.update_if(place < own_rows * COLUMNS, in_column, unmoved)

    return builder.update_if(rows > 1, in_table, unmoved)
