from .classify import NodeResult as NodeResult
from .classify import classify_nodes as classify_nodes
from .layers import GAT as GAT
from .layers import GCN as GCN
from .layers import GraphSAGE as GraphSAGE
from .layers import TAGConv as TAGConv
