"""`compare`: whether a kernel is still right in each form, and which form is fastest."""
