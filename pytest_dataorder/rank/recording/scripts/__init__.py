"""Records a training script that never calls the plugin, by patching torch.

Start with `watch.ScriptWatch`. `batches` reports each backward pass to it, `values` finds the data that reached the
loss, and `passes` turns the passes into a batch.
"""
