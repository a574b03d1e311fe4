"""The journal and everything derived from it: transactions, versions, blobs and runs."""
