def write(graph, path, labels):
    raise NotImplementedError
