"""What the end-to-end tests share: cases, references, and the driver of the compiler."""
