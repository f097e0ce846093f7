"""Loading the models, and running them on a probe to obtain the measurements that `decide` takes."""
