"""What a sweep leaves: one table, one page, and a scaling law where its runs allow."""
