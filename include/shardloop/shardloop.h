#pragma once

// The whole public API.

#include "shardloop/clipping.h"
#include "shardloop/control_flow.h"
#include "shardloop/dtype.h"
#include "shardloop/error.h"
#include "shardloop/gradients.h"
#include "shardloop/graph.h"
#include "shardloop/idx.h"
#include "shardloop/layers.h"
#include "shardloop/operand.h"
#include "shardloop/ops.h"
#include "shardloop/optimizers.h"
#include "shardloop/queues.h"
#include "shardloop/replicas.h"
#include "shardloop/session.h"
#include "shardloop/shape.h"
#include "shardloop/tensor.h"
#include "shardloop/variable.h"
