"""The layers of both papers, as plain modules. Feature levels are listed finest first."""

from salnet.layers.coarse import CoarseSaliencyNetwork
from salnet.layers.conv import ConvBlock
from salnet.layers.decoder import BidirectionalCompressionDecoder, DecoderOutput
from salnet.layers.dense_cross import DenseCross
from salnet.layers.filterable import FilterableConvBlock
from salnet.layers.refiner import EdgeRefiner
from salnet.layers.retriever import FocalSliceRetriever, Retrieval

__all__ = [
    "BidirectionalCompressionDecoder",
    "CoarseSaliencyNetwork",
    "ConvBlock",
    "DecoderOutput",
    "DenseCross",
    "EdgeRefiner",
    "FilterableConvBlock",
    "FocalSliceRetriever",
    "Retrieval",
]
