def report_on(folder, *, rebuild):
    pass
