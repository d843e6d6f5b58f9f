// RUN: clc-opt %s --target sm_90 --emit ptx | filecheck %s
// RUN: clc-opt %s --target sm_90 --emit cubin -o %t.cubin
// RUN: clc-opt %s --target sm_100a --emit cubin -o %t.cubin
// RUN: clc-opt %s --target sm_120 --emit cubin -o %t.cubin

!operands = (!llvm.ptr<1>, !llvm.ptr<3>, i32) -> ()

gpu.module @kernels {
  // A source that states no alignment is given one.
  // CHECK: .shared .align 16 .b8 stage[1024];
  llvm.mlir.global internal @stage() {addr_space = 3 : i32} : !llvm.array<256 x f32>

  gpu.func @reduce(%to: !llvm.ptr<1>, %size: i32) kernel {
    %from = llvm.mlir.addressof @stage : !llvm.ptr<3>
    // CHECK: bulk_group.add.f32 [
    "clc.bulk_reduce"(%to, %from, %size) {kind = "add", type = f32} : !operands
    // CHECK: bulk_group.add.noftz.f16 [
    "clc.bulk_reduce"(%to, %from, %size) {kind = "add", type = f16} : !operands
    // CHECK: bulk_group.add.noftz.bf16 [
    "clc.bulk_reduce"(%to, %from, %size) {kind = "add", type = bf16} : !operands
    // CHECK: bulk_group.add.f64 [
    "clc.bulk_reduce"(%to, %from, %size) {kind = "add", type = f64} : !operands
    // CHECK: bulk_group.add.u32 [
    "clc.bulk_reduce"(%to, %from, %size) {kind = "add", type = i32} : !operands
    // CHECK: bulk_group.add.s32 [
    "clc.bulk_reduce"(%to, %from, %size) {kind = "add", type = si32} : !operands
    // CHECK: bulk_group.add.u64 [
    "clc.bulk_reduce"(%to, %from, %size) {kind = "add", type = i64} : !operands
    // CHECK: bulk_group.min.f16 [
    "clc.bulk_reduce"(%to, %from, %size) {kind = "min", type = f16} : !operands
    // CHECK: bulk_group.max.bf16 [
    "clc.bulk_reduce"(%to, %from, %size) {kind = "max", type = bf16} : !operands
    // CHECK: bulk_group.min.s64 [
    "clc.bulk_reduce"(%to, %from, %size) {kind = "min", type = si64} : !operands
    // CHECK: bulk_group.max.u32 [
    "clc.bulk_reduce"(%to, %from, %size) {kind = "max", type = ui32} : !operands
    // CHECK: bulk_group.inc.u32 [
    "clc.bulk_reduce"(%to, %from, %size) {kind = "inc", type = ui32} : !operands
    // CHECK: bulk_group.dec.u32 [
    "clc.bulk_reduce"(%to, %from, %size) {kind = "dec", type = i32} : !operands
    // CHECK: bulk_group.and.b32 [
    "clc.bulk_reduce"(%to, %from, %size) {kind = "and", type = i32} : !operands
    // CHECK: bulk_group.or.b64 [
    "clc.bulk_reduce"(%to, %from, %size) {kind = "or", type = i64} : !operands
    // CHECK: bulk_group.xor.b32 [
    "clc.bulk_reduce"(%to, %from, %size) {kind = "xor", type = si32} : !operands
    // CHECK: cp.async.bulk.commit_group;
    // CHECK: cp.async.bulk.wait_group.read 1;
    // CHECK: cp.async.bulk.wait_group 0;
    "clc.bulk_commit"() : () -> ()
    "clc.bulk_wait"() {pending = 1 : i32, read} : () -> ()
    "clc.bulk_wait"() : () -> ()
    gpu.return
  }
}
