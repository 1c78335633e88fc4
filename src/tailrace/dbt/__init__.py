"""`tailrace dbt`. The files that are the same in every package are in templates/."""
