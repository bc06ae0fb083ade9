"""The annotation formats that several vendors share. Nothing here decides where a pod fits.

A plugin lists its node's cards in a `registration`, and is told a pod's slices in a `device_list`.
`slice_annotations` repeats the slices for a container's own variables to read.
"""
