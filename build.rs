fn main() {
    // `sqlx::migrate!` embeds the folder, and would not notice a new file in it.
    println!("cargo::rerun-if-changed=src/store/migrations");
}
