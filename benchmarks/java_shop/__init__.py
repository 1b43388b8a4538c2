"""The accuracy benchmark for Java: a Spring Boot service, its labels, and how it is run."""
