"""From a saliency map to a cut-out: edge refinement, matting and backgrounds."""
