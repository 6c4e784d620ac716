//! Values and files as other systems write them.
