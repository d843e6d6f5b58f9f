// RUN: clc-opt %s --clc-lower-persistent-loop='target=sm_90' --verify-diagnostics | filecheck %s

module attributes {gpu.container_module} {
  gpu.module @kernels {
    gpu.func @idle() kernel {
      "clc.persistent_loop"() ({
      ^bb0(%x: index, %y: index, %z: index):
        "clc.yield"() : () -> ()
      }) : () -> ()
      gpu.return
    }
  }

  // CHECK-LABEL: func.func @chained
  // CHECK:       %[[START:.*]] = gpu.wait async
  // CHECK:       %[[COUNTER:.*]], %[[ALLOCATED:.*]] = gpu.alloc async [%[[START]]]
  // CHECK:       %[[ZEROED:.*]] = gpu.memset async [%[[ALLOCATED]]]
  // CHECK:       %[[RAN:.*]] = gpu.launch_func async [%[[ZEROED]]]
  // CHECK:       %[[FREED:.*]] = gpu.dealloc async [%[[RAN]]] %[[COUNTER]]
  // CHECK:       gpu.wait [%[[FREED]]]
  func.func @chained(%n: index) {
    %start = gpu.wait async
    %done = gpu.launch_func async [%start] @kernels::@idle
        blocks in (%n, %n, %n) threads in (%n, %n, %n)
    gpu.wait [%done]
    return
  }
}
